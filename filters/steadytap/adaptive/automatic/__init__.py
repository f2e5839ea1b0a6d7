"""The automatic update, for a filter that was given neither a step nor a forgetting factor.

It solves the problem that the papers' updates descend on, the correntropy-weighted fit of `d` by the features of `x`,
and finds out by itself how much of the past that fit may use.
"""
