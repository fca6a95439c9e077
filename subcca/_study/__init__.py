"""From rows with weights, confounds and holes to moments, and to what can be resampled."""
