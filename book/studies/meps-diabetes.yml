# MEPS 2018: kinds of diabetic patient, and who is admitted to hospital in 2019.
select_cohort:
  codes: [E11]
describe_phenotypes:
  outcomes: [admitted_next_year]
