//! Uses of the API that would be unsound, and so must not compile.
//!
//! Each is tested beside a sound use that differs from it in one line, so that it cannot fail for
//! another reason.

macro_rules! misuses {
    ($($name:ident: $setting:literal, $unsound:literal, $sound:literal;)*) => {$(
        #[doc = concat!(example!("compile_fail", $setting, $unsound), example!("no_run", $setting, $sound))]
        mod $name {}
    )*};
}

macro_rules! example {
    ($kind:literal, $setting:literal, $line:literal) => {
        concat!(
            "```",
            $kind,
            "\nlet world = nearwire::init()?; let channel = world.channel(0)?;\n",
            "let mut data = vec![0u8; 8];\n",
            $setting,
            "\n",
            $line,
            "\nOk::<(), nearwire::Error>(())\n```\n"
        )
    };
}

misuses! {
    writing_a_buffer_that_is_being_sent: "world.scope(|s| { s.isend(&channel, 0, &data)?;",
        "data[0] = 1; Ok(()) })?;", "Ok(()) })?; data[0] = 1;";
    reading_a_buffer_that_is_being_received: "world.scope(|s| { s.irecv(&channel, 0, &mut data)?;",
        "let _first = data[0]; Ok(()) })?;", "Ok(()) })?; let _first = data[0];";
    forgetting_a_request_to_get_its_buffer_back:
        "world.scope(|s| { std::mem::forget(s.irecv(&channel, 0, &mut data)?);",
        "drop(data); Ok(()) })?;", "Ok(()) })?; drop(data);";
    a_buffer_that_ends_before_its_scope: "world.scope(|s| { let mut inner = vec![0u8; 8];",
        "s.irecv(&channel, 0, &mut inner).map(drop) })?;", "s.irecv(&channel, 0, &mut data).map(drop) })?;";
    a_scope_that_outlives_its_call: "let mut kept = None;",
        "world.scope(|s| Ok(kept = Some(s)))?;", "world.scope(|_| Ok(kept = Some(1)))?;";
    a_borrowed_buffer_with_no_scope: "",
        "channel.irecv(0, &mut data[..])?;", "channel.irecv(0, data)?;";
    one_buffer_for_both_halves_of_an_exchange: "",
        "channel.sendrecv(0, &data, &channel, 0, &mut data)?;",
        "channel.sendrecv(0, &data.clone(), &channel, 0, &mut data)?;";
    writing_a_loan_that_was_sent: "let mut loan = channel.loan::<u8>(8)?; let bytes = &mut loan[..];",
        "loan.send(0)?; bytes[0] = 1;", "bytes[0] = 1; loan.send(0)?;";
    reading_a_message_that_was_given_back: "let message = channel.recv::<u8>(0)?; let bytes = &message[..];",
        "drop(message); data[0] = bytes[0];", "data[0] = bytes[0]; drop(message);";
    writing_a_message_in_its_senders_memory: "let mut message = channel.recv::<u8>(0)?;",
        "message[0] = data[0];", "data[0] = message[0];";
    receiving_a_type_that_not_all_bytes_are: "",
        "channel.recv_into(0, &mut false)?;", "channel.recv_into(0, &mut 0u8)?;";
    sending_a_pointer: "", "channel.send(0, &Box::new(1u8))?;", "channel.send(0, &1u8)?;";
    a_channel_in_another_thread: "let ticket = world.ticket()?;",
        "std::thread::spawn(move || drop(channel));", "std::thread::spawn(move || drop(ticket));";
    a_group_shared_by_threads: "std::thread::scope(|threads| {",
        "threads.spawn(|| world.barrier()); });", "threads.spawn(|| data.len()); });";
    a_request_in_another_thread: "let request = channel.irecv(0, 0u8)?;",
        "std::thread::spawn(move || drop(request));", "std::thread::spawn(move || drop(data));";
    a_message_dropped_in_another_thread: "let message = channel.recv::<u8>(0)?; let bytes = &message[..];",
        "std::thread::scope(|threads| drop(threads.spawn(move || drop(message))));",
        "std::thread::scope(|threads| drop(threads.spawn(move || bytes.len())));";
    a_shared_buffer_dropped_in_another_thread: "let mut field = world.alloc::<u8>(8)?; let bytes = &mut field[..];",
        "std::thread::scope(|threads| drop(threads.spawn(move || drop(field))));",
        "std::thread::scope(|threads| drop(threads.spawn(move || bytes.fill(1))));";
    a_raw_request_in_safe_code: "let bytes = std::ptr::NonNull::from(&mut data[..]);",
        "nearwire::raw::irecv(&channel, 0, bytes, false)?;",
        "unsafe { nearwire::raw::irecv(&channel, 0, bytes, false) }?;";
}
