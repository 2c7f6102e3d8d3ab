//! Adds up the numbers that each client sends, with a thread for each client.
//!
//!     target/release/examples/server [ADDRESS]

use nearwire::{Channel, Error, Result, Tag};

const SUM: Tag = 1;

fn main() -> Result<()> {
    let address = std::env::args().nth(1).unwrap_or("local:sum".into());
    let listener = nearwire::listen(&address)?;
    println!("listening at {address}");
    loop {
        let ticket = listener.accept_ticket()?;
        std::thread::spawn(move || match ticket.open().and_then(|client| serve(&client)) {
            Ok(()) | Err(Error::Closed { clean: true, .. }) => {}
            Err(error) => eprintln!("{error}"),
        });
    }
}

fn serve(client: &Channel) -> Result<()> {
    loop {
        let numbers = client.recv::<f64>(SUM)?;
        client.send(SUM, &numbers.iter().sum::<f64>())?;
    }
}
