# From the checkout: conda env create -f environment.yml && conda activate phenokin
name: phenokin
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[test]
