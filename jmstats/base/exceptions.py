"""What the package says when the data leave a question open, or a method does not apply."""

from typing import Any, NoReturn

from statsmodels.tools.sm_exceptions import ModelWarning


class EstimationWarning(ModelWarning):
    """The data do not determine a parameter, or put it on the edge of its range."""


class NotAvailableError(NotImplementedError, AttributeError):
    """A method or attribute has no meaning for this model, or needs data that were removed."""


def refusal(name: str, instead: str) -> Any:
    """Replace an inherited method that would be wrong for these models."""

    def method(self: object, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotAvailableError(f"{name} does not apply to {type(self).__name__}. {instead}")

    method.__doc__ = f"Not available. {instead}"
    return method
