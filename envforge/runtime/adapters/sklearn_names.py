"""What scikit-learn removed, and has under no other name."""

from importlib import import_module
from typing import Any

from ..trial.patching import Function


def get_feature_names(vectorizer: Any) -> Any:
    return vectorizer.get_feature_names_out().tolist()


def with_squared(mean_squared_error: Function) -> Function:
    def call(*arguments: Any, squared: bool = True, **given: Any) -> Any:
        if squared:
            return mean_squared_error(*arguments, **given)
        return import_module("sklearn.metrics").root_mean_squared_error(*arguments, **given)

    return call


def one_hot_names(encoder: Any, input_features: Any = None) -> Any:
    """Unlike `get_feature_names_out`, it ignores the names that the encoder was fitted with."""
    import copy

    nameless = copy.copy(encoder)
    vars(nameless).pop("feature_names_in_", None)
    return nameless.get_feature_names_out(input_features)
