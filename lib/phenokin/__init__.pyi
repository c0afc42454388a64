from .errors import InputError as InputError
from .explain import PhenotypeSpace as PhenotypeSpace
from .explain import why_alike as why_alike
from .phenotyping.estimators.limestone import Limestone as Limestone
from .phenotyping.review import Review as Review
from .phenotyping.review import count_verdicts as count_verdicts
from .phenotyping.review import hold as hold
from .phenotyping.tensors.builder import count_tensor as count_tensor
from .phenotyping.tensors.count_tensor import CountTensor as CountTensor
from .records import Cohort as Cohort
from .records import EmptyCohortError as EmptyCohortError
from .records import Records as Records
from .records import case_control as case_control
from .records import cohort_at as cohort_at
from .records import describe_cohort as describe_cohort
from .records import disease_cohorts as disease_cohorts
from .records import read as read
from .report.review_workbook import read_review as read_review
from .report.review_workbook import write_review as write_review
from .similarity.networks import CollapseError as CollapseError
from .similarity.networks import SoftmaxCNN as SoftmaxCNN
from .similarity.networks import TripletCNN as TripletCNN
from .similarity.sequence_builder import visit_sequences as visit_sequences
from .similarity.sequences import VisitSequences as VisitSequences
from .storage import load as load
from .storage import save as save

__version__: str
