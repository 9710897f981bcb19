"""From a public notebook to a training step on a stand-in for Colab, with envforge and with plain pip."""
