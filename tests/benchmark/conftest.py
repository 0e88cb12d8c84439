from tests.experiments.conftest import project, quick  # noqa: F401
