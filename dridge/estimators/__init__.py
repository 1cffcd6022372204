"""The scikit-learn contract. The work is done in the packages below."""
