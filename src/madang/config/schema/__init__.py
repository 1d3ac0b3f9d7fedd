"""The config's keys, one module for each part of the product."""
