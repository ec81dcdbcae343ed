"""FedAvg, FedProx and FedAdam against pooled and isolated training, at default settings."""

from cohorts import SITES, arguments, print_table, rehearse
from fedsurv_server.simulation.splits import Design

METHODS = ("fedavg", "fedprox", "fedadam")


def main() -> None:
    options = arguments(__doc__)
    designs = {name: Design(sites=sites, repeats=options.repeats) for name, sites in SITES.items()}
    designs["tcga_brca"] = Design(site_column="region", split_column="split")
    rows = []
    for name, design in designs.items():
        runs = [rehearse(options.data, name, design, f"method.name={method}").metrics for method in METHODS]
        arms = [runs[0]["pooled"], *(run["federated"] for run in runs), runs[0]["isolated"]]
        rows.append([name, *(f"{arm['c_index'].mean:.4f}" for arm in arms)])
    print_table(["Cohort", "Pooled", *METHODS, "Isolated"], rows)


if __name__ == "__main__":
    main()
