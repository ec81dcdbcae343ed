"""Speed and memory on generated patients. Each row measures fedsurv and what it is set against in one run."""
