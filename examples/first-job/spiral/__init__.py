"""A model that tells two spirals apart."""
