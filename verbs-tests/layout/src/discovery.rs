//! nearwire must find the devices and GIDs that the `ibverbs` crate finds.

use std::net::Ipv6Addr;

#[test]
#[ignore = "needs a device, as in the guests of scripts/rdma-vm"]
fn both_find_the_same_devices_and_gids() {
    let mut theirs = Vec::new();
    for device in ibverbs::devices().unwrap().iter() {
        let name = device.name().unwrap().to_str().unwrap();
        for entry in device.open().unwrap().gid_table() {
            let bits =
                u128::from(entry.gid.subnet_prefix()) << 64 | u128::from(entry.gid.interface_id());
            let gid = Ipv6Addr::from(bits).to_canonical();
            theirs.push(format!("{name} port {}, GID {} ({gid}", entry.port_num, entry.gid_index));
        }
    }
    let ports = nearwire::cli::diagnose().ports;
    let without_kind = |gid: String| gid.rsplit_once(',').unwrap().0.to_string();
    let ours: Vec<_> = ports.into_iter().flat_map(|port| port.gids).map(without_kind).collect();
    assert!(!theirs.is_empty());
    assert_eq!(ours, theirs);
}
