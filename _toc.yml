format: jb-book
root: book/index
parts:
  - caption: The findings
    chapters:
      - file: book/claims
      - file: notebooks/15_real_data
      - file: notebooks/19_real_visits
  - caption: "Learn: phenotypes"
    chapters:
      - file: notebooks/01_data
      - file: notebooks/02_phenotypes
      - file: notebooks/03_convergence
      - file: notebooks/04_stability
      - file: notebooks/05_perturbation
      - file: notebooks/06_auc
      - file: notebooks/12_rank
      - file: notebooks/13_review
      - file: notebooks/16_indications
      - file: notebooks/17_sources
  - caption: "Learn: similar patients"
    chapters:
      - file: notebooks/07_representation
      - file: notebooks/08_triplet_loss
      - file: notebooks/09_softmax_loss
      - file: notebooks/10_confusion_matrices
      - file: notebooks/11_clustering
      - file: notebooks/14_explanation
      - file: notebooks/18_patient_index
  - caption: Use your extract
    chapters:
      - file: book/install
      - file: book/worked-example
      - file: book/running
      - file: book/study-report
      - file: notebooks/00_study
      - file: book/own-data
      - file: book/layouts
      - file: book/diagnoses
      - file: book/drugs
      - file: book/cohorts
  - caption: Methods manual
    chapters:
      - file: book/limestone
      - file: book/indications
      - file: book/sources
      - file: book/outcomes
      - file: book/review
      - file: book/patient-index
      - file: book/similarity
      - file: book/baselines
      - file: book/explain
      - file: book/saving
      - file: book/sweeps
      - file: book/shards
  - caption: Reference
    chapters:
      - file: book/glossary
      - file: book/command-line
      - file: book/parameters
      - file: book/api
      - file: book/simulator
      - file: book/public-data
      - file: book/performance
      - file: book/testing
      - file: book/architecture
      - file: book/bibliography
