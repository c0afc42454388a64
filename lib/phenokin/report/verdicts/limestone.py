"""Limestone's claims, and the stricter tests that this book sets beside them."""

from functools import partial
from math import inf

from phenokin.report.verdicts.rules import LEAD, Claim

AUC_TEST_SHARE = 0.5

_tensor_claim = partial(Claim, null="permuted tensor")
_auc_claim = partial(Claim, null="permuted labels", test_share=AUC_TEST_SHARE, decimals=3)

# fmt: off
CLAIMS = [
    _tensor_claim("density", "Section 4.1", "Per cent of the tensor's cells that are not zero",
                  "under 1", (-inf, 1), decimals=None),
    _tensor_claim("small_entries", "Fig. 9", "Share of factor entries under 0.05",
                  "most", (0.5, inf)),
    _tensor_claim("longest_list", "Fig. 10", "Codes in the longest list",
                  "under 8", (-inf, 7), decimals=1, headline="Lists have under 8 codes"),
    _tensor_claim("one_diagnosis", "Fig. 10", "Share of phenotypes with one diagnosis",
                  "12 of 50", (0.12, 0.48)),
    _tensor_claim("coverage", None, "Share of the phenotypes' orders that are on their lists",
                  "", (0.5, inf), headline="Lists cover most orders"),
    _tensor_claim("nearest_nmf", "Fig. 11",
                  "Entries of the NMF component nearest to the heaviest phenotype, over a "
                  "phenotype's mean", "1,549 over 35", (10, inf), decimals=0),
    _tensor_claim("nmf_reduction", "Table 2a", "Share of NMF's pairs that a phenotype does without",
                  "0.947 (text), 0.977 (table)", (0.947, inf), decimals=3,
                  headline="95% shorter than NMF"),
    _tensor_claim("thresholded_nmf", None,
                  "Pairs in a component of NMF thresholded alike, less those in a phenotype",
                  "", LEAD, decimals=1, headline="Shorter than thresholded NMF"),
    _tensor_claim("subtypes", "Figs. 13, 14", "Phenotypes led by hypertension",
                  "3", (3, inf), decimals=1),
    _tensor_claim("fall_by_30", "Fig. 7a", "Share of the objective's fall by iteration 30",
                  "most", (0.5, inf), decimals=3),
    _tensor_claim("fall_by_80", "Fig. 7a", "Share of the objective's fall by iteration 80",
                  "nearly all", (0.99, inf), decimals=3, headline="80 iterations suffice"),
    _tensor_claim("fall_by_120", "Fig. 7a", "Share of the objective's fall by iteration 120",
                  "all", (0.999, inf), decimals=4),
    _tensor_claim("start_similarity", "Fig. 7b",
                  "Similarity of two starts, in the worse mode of codes",
                  "over 0.70", (0.7, inf), headline="Random starts agree"),
    _tensor_claim("resampled_recurrence", None,
                  "Share of phenotypes found again in a random half of the patients",
                  "", (0.5, inf), headline="Stable over patients"),
    _tensor_claim("noise_similarity", "Fig. 8",
                  "Similarity under the most noise, for the worse mode and kind of noise",
                  "over 0.75", (0.75, inf), headline="Stable under noise"),
    _auc_claim("auc_raw_codes", "Fig. 12", "AUC of phenotypes, less that of raw codes",
               "above 0", LEAD, headline="AUC above raw codes"),
    _auc_claim("auc_nmf", "Fig. 12", "AUC of phenotypes, less that of NMF of pairs",
               "a tie", (-0.01, 0.01)),
    _auc_claim("auc_pca", "Fig. 12", "AUC of phenotypes, less that of PCA of pairs",
               "above 0", LEAD, headline="AUC above PCA"),
    _auc_claim("auc_nmf_over_pca", "Fig. 12", "AUC of NMF of pairs, less that of PCA of pairs",
               "above 0", LEAD),
    _auc_claim("auc_order_count", None, "AUC of phenotypes, less that of the number of orders",
               "", LEAD, headline="AUC above an order count"),
    _auc_claim("auc_code_nmf", None, "AUC of phenotypes, less that of log NMF of single codes",
               "", LEAD, headline="AUC above NMF of codes"),
    _auc_claim("auc_trees", None, "AUC of phenotypes, less that of boosted trees on raw codes",
               "", LEAD),
]
# fmt: on
