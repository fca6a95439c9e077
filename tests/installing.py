"""Install subcca outside the checkout, and use it there: python -m tests.installing SOURCE ...

A source is "wheel", "sdist" or "git" (the last commit). Each runs the README's example with no
extras, and then a use of each extra. "core" is the wheel with no extras, and "oldest" runs the
tests on the oldest allowed versions.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]
USES = {
    "": "import subcca, sys; assert subcca.__file__.startswith(sys.prefix)",
    "plot": "from subcca import plot; plot.correlations(model)['ax'].figure.savefig('plot.png')",
    "dask": "import dask.array as da; model.fit_transform([*map(da.asarray, views)])[0].compute()",
    "torch": "from subcca import neural; neural.NeuralGCCA(1, max_steps=5, peel=False).fit(views)",
}


def run(*command, **options):
    return subprocess.run([*map(str, command)], check=True, text=True, **options).stdout


def environment(folder):
    """Its Python, and how to install there. torch stays at the version for development."""
    venv.create(folder / "venv", symlinks=True)
    python, pins = folder / "venv" / "bin" / "python", folder / "pins.txt"
    pins.write_text("\n".join(pin for pin in EXTRAS["dev"] if "==" in pin))
    pip = (sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile")
    return python, lambda *wanted: run(*pip, "--constraint", pins, *wanted)


def built(source, folder):
    if source == "git":
        return f"git+file://localhost{ROOT}"
    tracked = run("git", "ls-files", cwd=ROOT, stdout=subprocess.PIPE).splitlines()
    for name in tracked:  # so that nothing left from an earlier build gets in
        (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / "source" / name)
    run(sys.executable, "-m", "build", f"--{source}", folder / "source", capture_output=True)
    return next((folder / "source" / "dist").iterdir()).as_uri()


def check(source, folder):
    source, uses = ("wheel", {"": USES[""]}) if source == "core" else (source, USES)
    (python, install), address = environment(folder), built(source, folder)
    for extra, use in uses.items():
        install(f"subcca[{extra}] @ {address}".replace("[]", ""))
        printed = run(python, "-c", f"{EXAMPLE}\n{use}", cwd=folder, stdout=subprocess.PIPE)
        assert printed.splitlines() == re.findall(r"^# (.*)$", EXAMPLE, re.MULTILINE), printed
        print(f"{source}, with {extra or 'no extras'}: the README's example runs", flush=True)


def check_oldest(folder):
    python, install = environment(folder)
    wanted = [*PROJECT["dependencies"], *EXTRAS["plot"], *EXTRAS["dask"], *EXTRAS["torch"]]
    lowest = [need.replace(">=", "==") for need in (*wanted, *EXTRAS["dev"]) if ">=" in need]
    tools = ("pytest-xdist", "hypothesis")
    install(*(pin for pin in lowest if not pin.startswith("torch")), "torch", *tools)
    serial = os.environ | {"OPENBLAS_NUM_THREADS": "1", "NUMBA_CACHE_DIR": str(folder)}
    run(python, "-m", "pytest", "-q", "-n", "auto", "--dist", "worksteal", cwd=ROOT, env=serial)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary:
            check_oldest(Path(temporary)) if name == "oldest" else check(name, Path(temporary))
