#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| emberline_fuzz::read(b"Dispatch_Id,Kernel_Name,Grid_Size,Workgroup_Size,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp\n", &[b"\""], bytes));
