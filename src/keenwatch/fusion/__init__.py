"""ROC hulls and Boolean combination."""
