//! Making the instance, and hearing from the loader why it passed over a driver.

use std::ffi::c_void;
use std::path::Path;
use std::sync::Mutex;

use ash::vk;
use hrx_install::sync::lock;

use super::Checked;
use crate::error::Result;

/// The instance, which is absent if no driver could be used, and the loader's complaints about
/// drivers that are installed and did not load.
pub(super) fn create(entry: &ash::Entry) -> Result<(Option<ash::Instance>, Vec<String>)> {
    // The loader may call the listener for as long as the instance lives, which is for good.
    let errors: &'static Mutex<Vec<String>> = Box::leak(Box::default());
    let mut listener = vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(vk::DebugUtilsMessageSeverityFlagsEXT::ERROR)
        .message_type(vk::DebugUtilsMessageTypeFlagsEXT::GENERAL)
        .pfn_user_callback(Some(listen))
        .user_data(std::ptr::from_ref(errors).cast_mut().cast());
    let application =
        vk::ApplicationInfo::default().engine_name(c"hrx").api_version(vk::API_VERSION_1_3);
    // The loader provides this extension itself, whatever the drivers have.
    let extensions = [ash::ext::debug_utils::NAME.as_ptr()];
    let info = vk::InstanceCreateInfo::default()
        .application_info(&application)
        .enabled_extension_names(&extensions)
        .push_next(&mut listener);
    // SAFETY: the structures are complete and outlive the call.
    let instance = match unsafe { entry.create_instance(&info, None) } {
        Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER) => None,
        other => Some(other.called("vkCreateInstance")?),
    };
    let errors = std::mem::take(&mut *lock(errors));
    errors.iter().for_each(|error| log::debug!("the Vulkan loader says: {error}"));
    Ok((instance, about_drivers(&errors)))
}

unsafe extern "system" fn listen(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    message: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    errors: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the loader passes a whole message, and the pointer that `create` gave it.
    let (text, errors) =
        unsafe { ((*message).message_as_c_str(), &*errors.cast::<Mutex<Vec<String>>>()) };
    lock(errors).extend(text.map(|text| text.to_string_lossy().into_owned()));
    vk::FALSE
}

/// Whether the loader could not read a driver's JSON file. One that is absent is no installed driver.
fn is_unreadable_description(error: &str) -> bool {
    let absent = error.split_once("Failed to open JSON file ");
    error.starts_with("loader_get_json")
        && !error.contains("_layer.d/")
        && absent.is_none_or(|(_, path)| Path::new(path).exists())
}

/// Picks out the errors about drivers, which the loader calls ICDs. When a library does not load,
/// it gives the dynamic linker's words first, and then says whose library that was.
fn about_drivers(errors: &[String]) -> Vec<String> {
    let mut faults: Vec<String> = Vec::new();
    for (index, error) in errors.iter().enumerate() {
        let fault = match error.contains("Failed loading library associated with ICD") {
            true => &errors[index.saturating_sub(1)],
            false if error.contains("ICD") || is_unreadable_description(error) => error,
            false => continue,
        };
        let fault = fault.replace(char::is_control, " ");
        if !faults.contains(&fault) {
            faults.push(fault);
        }
    }
    faults
}
