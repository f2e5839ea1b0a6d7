"""The compiled parts of the filter. Python validates; nothing here checks a bound."""
