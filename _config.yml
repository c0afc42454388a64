title: phenokin
author: the phenokin developers
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [".*", "_build", "**/_build", "benchmarks"]

execute:
  # `phenokin book` executes the chapters itself, with their parameters.
  execute_notebooks: "off"

bibtex_bibfiles: [book/references.bib]

sphinx:
  config:
    # Jupyter Book's own list adds Thebe, which is fetched from the web and breaks each page's script.
    extensions:
      - jupyter_book
      - myst_nb
      - phenokin.runs.site.bibliography
      - sphinx.ext.autodoc
      - sphinx.ext.autosummary
      - sphinx.ext.napoleon
      - sphinx_book_theme
      - sphinx_comments  # Unused, but Jupyter Book passes its settings.
      - sphinx_copybutton
      - sphinx_design
      - sphinx_external_toc
      - sphinx_togglebutton
      - sphinxcontrib.bibtex
    html_static_path: [book/_static]
    html_css_files: [phenokin.css]
    html_js_files: [phenokin.js]
    # MathJax ships with the book, for readers on a closed network.
    mathjax_path: mathjax/tex-svg-full.js
    html_theme_options:
      navbar_persistent: []
      home_page_in_toc: true
      # No author line, which would be wrong under a user's own report.
      footer_content_items: extra-footer.html
      extra_footer: Built with phenokin.
    bibtex_default_style: author_year
    bibtex_reference_style: author_year
    myst_heading_anchors: 3
    # MyST knows only headings as a link's fragment. test_site.py checks the anchors of outputs.
    nitpick_ignore_regex: [[myst, '[\w-]+']]
    # Code names are shown as typed.
    smartquotes: false
    nb_merge_streams: true
    nb_code_prompt_show: "Show the code"
    nb_code_prompt_hide: "Hide the code"
    default_role: code
    autodoc_typehints: none
    autodoc_member_order: bysource
    toc_object_entries_show_parents: hide
    autosummary_generate: false
    # Napoleon's own formats drop a name's trailing underscore, and misread "a_, b_" as a type.
    napoleon_custom_sections: [[Attributes, params_style]]
    napoleon_use_param: false
    napoleon_use_rtype: false
