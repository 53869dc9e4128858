"""`python -m jaxprec.bench`: run the benchmark cases, and report on them."""
