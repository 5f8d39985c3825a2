"""What has been accumulated, from which parts, and its form as a file."""
