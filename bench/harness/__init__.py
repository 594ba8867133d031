"""The benchmark harness: servers, load generators and reporting."""
