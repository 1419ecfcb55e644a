"""Training sets as the ReaxFF community keeps them: ``trainset.in``, ``geo`` and ``params``."""
