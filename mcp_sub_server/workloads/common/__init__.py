"""What several workloads share: the review that they serve, its judge, and most cases."""
