from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import reverse

from orchestrator.operations.record import By


class Console(admin.ModelAdmin):  # type: ignore[type-arg]
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """One permission for all, since every page links to the others' rows."""
        return request.user.has_perm("orchestrator.view_task") or self.has_operate_permission(request)

    def has_operate_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("orchestrator.operate")

    def require_view(self, request: HttpRequest) -> None:
        if not self.has_view_permission(request):
            raise PermissionDenied

    def require_operate(self, request: HttpRequest) -> None:
        if not self.has_operate_permission(request):
            raise PermissionDenied

    def list_url(self) -> str:
        return reverse(f"admin:orchestrator_{self.opts.model_name}_changelist")

    def page(self, request: HttpRequest, template: str, title: str, **context: Any) -> TemplateResponse:
        request.current_app = self.admin_site.name
        common = {"title": title, "opts": self.opts, "may_operate": self.has_operate_permission(request)}
        return TemplateResponse(
            request,
            f"admin/orchestrator/{template}.html",
            {**self.admin_site.each_context(request), **common, **context},
        )


def by(request: HttpRequest, reason: str) -> By:
    return By(reason, request.user.get_username())


def number_in(request: HttpRequest, name: str, default: int = 1) -> int:
    text = request.GET.get(name, "")
    return max(1, int(text)) if text.isdecimal() and len(text) < 10 else default
