"""Imported once by the process that jobs are forked from, so that each starts with its kernels loaded."""

import steadytap_service.jobs.worker  # noqa: F401
from steadytap.warmup import warm_filters, warm_identification

warm_filters()
warm_identification()
