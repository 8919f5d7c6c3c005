"""Sphinx settings. Build with: sphinx-build -W docs docs/_build."""

project = "jmstats"
copyright = "2027, the jmstats developers"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 2
exclude_patterns = ["_build"]
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
napoleon_use_ivar = True
html_theme_options = {"page_width": "1200px", "body_max_width": "auto"}
