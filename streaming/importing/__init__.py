"""`slatewise import`: files straight into the stores."""
