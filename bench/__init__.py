"""The benchmark and the abuse runs. docs/results/performance.md has their method and figures."""
