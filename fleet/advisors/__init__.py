"""A plug-in: language models propose and judge configs. Nothing runs until one is configured."""
