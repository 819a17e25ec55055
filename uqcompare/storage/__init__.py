"""The file format of saved models and of a comparison's finished work."""
