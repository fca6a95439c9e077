"""scikit-learn estimators: thin shells over the layers before them."""
