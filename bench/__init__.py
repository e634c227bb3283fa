"""The benchmark and the abuse runs. docs/performance.md has their method and figures."""
