from tests.service.signals import one_linear_algebra_thread  # noqa: F401
