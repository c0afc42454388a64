# eICU: patients with sepsis in their first two days, and who dies in hospital afterwards.
select_cohort:
  codes: [038, 995.91, 995.92, 785.52]
  window_end_days: 1
describe_phenotypes:
  outcomes: [death]
