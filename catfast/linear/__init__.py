"""The logistic solver behind `catfast.estimators`."""
