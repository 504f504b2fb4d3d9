"""Language models that propose and judge. Nothing here runs until an advisor is named."""
