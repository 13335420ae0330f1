"""The labels of the two experiments that train and test without the loop."""

from collections.abc import Sequence
from pathlib import Path

from alxas.campaign.context import Context, digests_of
from alxas.campaign.schema import Data
from alxas.dataset.exchange import read_labels
from alxas.dataset.labels import Label
from alxas.dataset.shipped import shipped_labels
from alxas.errors import AlxasError
from alxas.structures.qm9 import qm9_molecules
from alxas.structures.sites import sites_of

PAPER_SITES = {"C": "about 700,000 sites", "N": "every nitrogen site of QM9", "O": "every oxygen site of QM9"}


class LabelledData:
    """A dataset, or the relaxed shipped labels. Those of other absorbers stay, for recipes that learn from them."""

    def __init__(self, settings: Data, absorber: str) -> None:
        self.settings, self.absorber = settings, absorber
        if settings.dataset:
            self.labels = read_labels(settings.dataset, theory_id=settings.theory, theory_of=absorber)
        else:
            self.labels = [label for label in (*shipped_labels(), *shipped_labels("test")) if not label.site.delta]
        if not (own := self.own(self.labels)):
            raise AlxasError(f"absorber: the package has no {absorber} labels. Use C, N or O, or give a `dataset`.")
        self.like = own[0].site
        self.fixed = digests_of(self.labels, "the labels'")

    def own(self, labels: Sequence[Label]) -> list[Label]:
        return [label for label in labels if label.site.absorber == self.absorber]

    def gathered(self, context: Context) -> list[Label]:
        """With the further QM9 molecules labelled, if any were asked for."""
        if not self.settings.qm9_molecules:
            return self.labels
        if self.labels[0].theory != context.feff.theory:
            raise AlxasError("qm9_molecules: new labels would be by another recipe or engine than the dataset's.")
        molecules = [atoms for atoms in qm9_molecules() if self.absorber in atoms.symbols]
        chosen = context.rng("molecules").permutation(len(molecules))[: self.settings.qm9_molecules]
        new = context.label(site for row in chosen for site in sites_of(molecules[row], self.absorber))
        return list({label.site.key: label for label in (*self.labels, *new)}.values())

    def how_it_differs(self, train: Sequence[Label]) -> str:
        ours = f"{len(self.own(train)):,} {self.absorber} sites"
        source = (
            f"of {Path(self.settings.dataset).name}"
            if self.settings.dataset
            else "computed with FEFF10, and chosen for diversity"
        )
        return (
            f"The paper trains on {PAPER_SITES.get(self.absorber, 'C, N and O only')}, computed with FEFF9 and a "
            f"stoichiometry that differs a little from ours. This run trains on {ours} {source}, and splits by "
            "molecule. Zwitterions are left out of QM9 in both."
        )
