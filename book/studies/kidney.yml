read:
  date_format: day-first

# Limestone: who develops chronic kidney disease?
case_control:
  codes: [585, N18]
  n_controls: 5
  washout_days: 90
count_tensor:
  window_days: 1095
  group_diagnoses: ccs
  exclude_drugs: [ibuprofen]

# Similarity: which of these comes next?
disease_cohorts:
  cohorts:
    diabetes: [250, E11]
    copd: [491, 492, 496, J44]
  min_history: 3
