"""Public price lists are read with their own column names and units."""

from pathlib import Path

import pytest

from nodemanager import configuration
from nodemanager.model.errors import InputError
from nodemanager.settings.catalog import read_catalog
from tests.settings.samples import write
from tests.simulator.histories import write_config

INPUTS = Path(__file__).parents[1] / "simulator" / "inputs"

LISTS = {
    "monthly cells": "API Name,Instance Memory,vCPUs,GPUs,On Demand,Linux Reserved cost,Windows cost\n"
    "g1,16.0 GiB,4 vCPUs for a 2h 24m burst,1,$365.00 monthly,$200.00 monthly,$500.00 monthly\n",
    "a row for each zone": "InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,Zone\n"
    "g1,T4,1.0,4.0,16.0,0.5,a\ng1,T4,1.0,4.0,16.0,0.5,b\n,tpu,1,,,8.0,a\n",
    "a row for each way to buy": '"FormatVersion","v1.0"\n'
    "TermType,PriceDescription,Unit,PricePerUnit,Instance Type,vCPU,Memory,Operating System,GPU,GPU Memory\n"
    "Reserved,x,Hrs,0.3,g1,4,16 GiB,Linux,1,24 GB\nOnDemand,x,Hrs,0.9,g1,4,16 GiB,Windows,1,24 GB\n"
    "OnDemand,x,Hrs,0.5000000000,g1,4,16 GiB,Linux,1,24 GB\n",
    "megabytes": "name,numberOfCores,memoryInMB,gpus,linuxPrice,windowsPrice\ng1,4,16384,1,0.5,0.9\n",
    "two periods": 'Machine type,vCPU(s),"Memory, GB",GPU count,Price/month,Price (USD/hr),Price per vCPU\n'
    "g1,4,16,1 x L4,300,0.5,0.125\n",
    "a monthly column": "Flavor;VCPUs;RAM;GPU;Monthly price (EUR)\ng1;4;16384;1;365,00 €\n",
    "hours in a month": "Size,vCPU,RAM,GPU,Price GBP / month (730 hours)\ng1,4,16GB,1,365\n",
    "bare gibibytes": "Size\tCPU\tMemory\tGPUs\tPay as you go\n"
    "g1\t4\t16\t1\t$0.50/hour\ng2\t4\t16\t1/4\t$0.1/hour\n",
}


def test_the_sample_gives_the_sizes_of_its_clean_twin():
    assert read_catalog(INPUTS / "price-list.csv") == read_catalog(INPUTS / "price-list.same.csv")


@pytest.mark.parametrize("kind", LISTS)
def test_a_list_is_read_in_its_own_units(tmp_path, kind):
    [(name, size)] = read_catalog(write(tmp_path, LISTS[kind])).items()
    assert (name, size.cpus, size.memory, size.gpus, size.price) == ("g1", 4, 16384, 1, 0.5)


def test_spot_prices_and_thousands(tmp_path):
    text = (
        "API Name,Memory,vCPUs,On Demand,Linux Spot Minimum cost,Linux Spot Average cost\n"
        'x1,"1,952 GiB",128,$13.3380 hourly,$1.0000 hourly,$4.0000 hourly\n'
    )
    size = read_catalog(write(tmp_path, text))["x1"]
    assert (size.memory, size.price, size.spot_price) == (1952 * 1024, 13.338, 4)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("armSkuName,retailPrice\nD2,0.1\n", "lacks cpus, memory_mib.*nodemanager sizes"),
        ('[{"instance_type": "a"}]', "is JSON.*nodemanager sizes"),
        ("Size,vCPU,RAM,Price\na,1,2,0.1\na,1,2,0.2\n", ":3: size 'a' is listed twice.*one region"),
        ("Size,vCPU,RAM,Price east,Price west\n", "price_east, price_west could each be the price; keep one"),
        ("Size,vCPU,RAM,Price\na,1,2,$0.1 - $0.2\n", ":2: price is .* write one price"),
        ("Size,vCPU,RAM,Price\na,1,2,unavailable\n", "lists no size with a price"),
    ],
)
def test_a_list_that_would_need_a_guess_is_refused(tmp_path, text, complaint):
    with pytest.raises(InputError, match=complaint):
        read_catalog(write(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ((INPUTS / "price-list.csv").read_text(), "for want of a price or a name: z3t.metal"),
        ("Size,vCPU,RAM,Price\na,1,2,€0.1\n", "has prices in EUR, which are shown as USD"),
        ("Size,vCPU,RAM,Price,Processor\na,1,2,0.1,AWS Graviton3\n", "Arm CPUs"),
        ("Size,vCPU,RAM,Price,GPU cards\na,1,2,0.1,2\n", "'gpu_cards' is not read"),
        ("name,cpus,memory_mib,price\na,96,768,5\n", "unlike any VM's in a: 768 MiB for 96 CPUs"),
        ("Size,vCPU,RAM (GB),Price\na,2,8192,0.1\n", "unlike any VM's"),
    ],
)
def test_check_and_the_daemon_warn_of_what_is_left_out_or_doubtful(cli, tmp_path, text, warning):
    config = write_config(tmp_path, pool={"sizes": str(write(tmp_path, text, "prices.csv"))})
    [said] = cli("check", "-c", config, "--json").json["warnings"]
    assert warning in said
    assert configuration.load_live(config).warnings == [said]
