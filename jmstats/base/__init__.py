"""What the estimators share, and the one place that touches the base classes of statsmodels."""
