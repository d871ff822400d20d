"""scikit-learn estimators, which take a raw table and build the network themselves."""

from tfp_banana.estimators.classifier import BayesianClassifier
from tfp_banana.estimators.regressor import BayesianRegressor

__all__ = ["BayesianClassifier", "BayesianRegressor"]
