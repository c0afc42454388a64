"""The papers' claims, the rules that judge them, and the page that lists the verdicts."""

from phenokin.report.verdicts import limestone, similarity

CLAIMS_BY_PAPER = {"limestone": limestone.CLAIMS, "similarity": similarity.CLAIMS}
CLAIMS = {claim.key: claim for claims in CLAIMS_BY_PAPER.values() for claim in claims}
