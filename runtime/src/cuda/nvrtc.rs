//! CUDA C++ to machine code.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;
use std::sync::LazyLock;

use cudarc::nvrtc::sys::nvrtcProgram;
use libloading::Library;

use super::driver;
use super::library::{Wanted, wheel};
use crate::Error;

type Status = c_int;
type Text = *const c_char;
/// The functions that give the size of a result, and then its bytes.
type Getter =
    (unsafe extern "C" fn(nvrtcProgram, *mut usize) -> Status, unsafe extern "C" fn(nvrtcProgram, *mut u8) -> Status);

pub(super) struct Nvrtc {
    version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status,
    error_string: unsafe extern "C" fn(Status) -> Text,
    create: unsafe extern "C" fn(*mut nvrtcProgram, Text, Text, c_int, *const Text, *const Text) -> Status,
    compile: unsafe extern "C" fn(nvrtcProgram, c_int, *const Text) -> Status,
    destroy: unsafe extern "C" fn(*mut nvrtcProgram) -> Status,
    log: Getter,
    cubin: Getter,
}

impl Nvrtc {
    pub fn get() -> Result<&'static Self, Error> {
        static NVRTC: LazyLock<Result<Nvrtc, Error>> = LazyLock::new(|| {
            let majors = driver::majors()?;
            let (companion, package) = (Some("libnvrtc-builtins.so."), wheel("nvidia-cuda-nvrtc", majors[0]));
            let wanted = Wanted { title: "NVRTC", stem: "libnvrtc.so", companion, package };
            Nvrtc::new(wanted.load(&majors)?).map_err(|error| wanted.too_old(error))
        });
        NVRTC.as_ref().map_err(Clone::clone)
    }

    fn new(library: &'static Library) -> Result<Self, libloading::Error> {
        // SAFETY: the fields have the signatures of `nvrtc.h`, and the library is never unloaded.
        unsafe {
            Ok(Self {
                version: *library.get("nvrtcVersion")?,
                error_string: *library.get("nvrtcGetErrorString")?,
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                cubin: (*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
            })
        }
    }

    /// Such as `13.0`.
    pub fn version(&self) -> Result<String, Error> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: it only writes the two numbers.
        self.check(unsafe { (self.version)(&mut major, &mut minor) })?;
        Ok(format!("{major}.{minor}"))
    }

    pub fn compile(&self, source: &str, architecture: &str) -> Result<Vec<u8>, Error> {
        let text = |text: String| CString::new(text).map_err(|error| Error::Compile(error.to_string()));
        let (source, option) = (text(source.into())?, text(format!("--gpu-architecture={architecture}"))?);
        let mut program = ptr::null_mut();
        // SAFETY: the strings outlive the calls, and the program is used only between its making and its end.
        unsafe {
            let name = c"kernel.cu".as_ptr();
            self.check((self.create)(&mut program, source.as_ptr(), name, 0, ptr::null(), ptr::null()))?;
            let result = match (self.compile)(program, 1, &option.as_ptr()) {
                0 => self.fetch(program, self.cubin),
                status => {
                    let log = self.fetch(program, self.log).unwrap_or_default();
                    let log = String::from_utf8_lossy(&log);
                    let log = log.trim_end_matches(['\0', '\n']);
                    Err(Error::Compile(format!("{} for {architecture}: {log}", self.describe(status))))
                }
            };
            (self.destroy)(&mut program);
            result
        }
    }

    /// # Safety
    /// The program is alive.
    unsafe fn fetch(&self, program: nvrtcProgram, (size, bytes): Getter) -> Result<Vec<u8>, Error> {
        let mut length = 0;
        // SAFETY: the buffer has the size that NVRTC asks for.
        unsafe {
            self.check(size(program, &mut length))?;
            let mut buffer = vec![0; length];
            self.check(bytes(program, buffer.as_mut_ptr())).map(|()| buffer)
        }
    }

    fn describe(&self, status: Status) -> String {
        // SAFETY: NVRTC has a static string for every code.
        unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy().into_owned()
    }

    fn check(&self, status: Status) -> Result<(), Error> {
        if status == 0 { Ok(()) } else { Err(Error::Compile(self.describe(status))) }
    }
}
