"""The two papers' algorithms in plain NumPy and float64: slow, short, and what the kernels are tested against.

`lms` is the filter. `mccc`, `amccc`, `smccc` and `cvkw` are rules that weigh its errors, and `rgklms` gives it
nonlinear features. `features` has the other feature maps. Nothing here imports the rest of the library.
"""
