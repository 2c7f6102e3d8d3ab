//! Has the `server` example add up a million numbers.
//!
//!     target/release/examples/client [ADDRESS]

use std::time::Duration;

use nearwire::{Result, Tag};

const SUM: Tag = 1;

fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("local:sum".into());
    let server = nearwire::connect_deadline(&address, Duration::from_secs(5))?;

    let mut numbers = server.loan::<f64>(1_000_000)?;
    numbers.iter_mut().zip(1..).for_each(|(number, value)| *number = f64::from(value));
    numbers.send(SUM)?;

    let mut sum = 0.0f64;
    server.recv_into(SUM, &mut sum)?;
    println!("the sum of 1 to 1000000 is {sum}");
    Ok(())
}
