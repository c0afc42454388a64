"""`PatientIndex`: similarity that is learnt from the records alone, with search by patient id."""
