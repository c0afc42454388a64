# MEPS codes have three characters, and each person is seen for two years at most.
# The ICD-10 codes are for the files of 2018, which PHENOKIN_DATA=download fetches.
disease_cohorts:
  cohorts:
    diabetes: [250, E11]
    obesity: [278, E66]
    copd: [491, 492, 496, J42, J43, J44]
  min_qualifying: 1
  min_history: 3
  # The paper's design, for the chapters that reproduce it. Delete both lines for matched cohorts.
  sampling: paper
  min_observation_days: 0
