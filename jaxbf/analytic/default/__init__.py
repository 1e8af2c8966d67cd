"""The default tests, a module for each; `jaxbf.default` lists their public names."""
