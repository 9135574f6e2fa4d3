"""The exception and the warning that catfast addresses to its users."""


class CatfastError(Exception):
    """A mistake that the user can put right. The message names the file, cause and remedy."""


class CatfastWarning(UserWarning):
    """Something the user should know about a run that went on, such as a column left out."""
