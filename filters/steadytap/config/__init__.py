"""The one configuration model of the library, REST and the command line."""

from steadytap.config.filter import FilterConfig
from steadytap.config.receiver import ReceiverConfig

__all__ = ["FilterConfig", "ReceiverConfig"]
